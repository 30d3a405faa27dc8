"""`interv score`: judging a file or a stored run, and comparing a judge with people."""
