"""The HTTP API and the console, which is the web page.

The server is a client of the bus like any other. It answers questions from its own copy of the pool
(`backend`), so the placer does no work for them. It sends changes on with the caller's token, and
the placer judges those. `api` is public; `data` and `sign_in` are the console's own. `guards` keeps
other sites out, and `editions` lets any number of open pages share one answer.
"""
