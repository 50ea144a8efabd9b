"""What every executor needs, whether it runs processes or pods.

`variables` is what a member is told about itself. `output_server` hands a task's output to those
whom the placer has granted it, and `output_files` keeps it on disk. `standing` holds the
executor's token.
"""
