"""A pool as plain rows, for the commands, the HTTP API and the console.

`nodes`, `tasks` and `quota` turn a copy of a pool into named tuples, which print as JSON or as the
tables in `tables`. `node_search` picks nodes by the words that a user gave. `task_story`, `fleet`
and `trends` hold what the console's pages show. `follower` keeps a copy up to date for `top` and
for the web server. Nothing here changes a pool.
"""
