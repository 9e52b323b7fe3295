"""Database servers that stop, die or hang in mid-crawl."""

import time

from tests.support.databases import stored_rows


def upset_a_server(trial, variant):
    name, fault = variant.split()
    server, output = trial.servers[name], None
    trial.begin("sqlite" if name == "redis" else name)
    if name == "redis":
        trial.use_redis()
    else:
        output = trial.new_url(name)
        trial.settings["MONGO_URL" if name == "mongodb" else "MYSQL_URL"] = output
    run = trial.start(*["--workers", 2] * (name == "redis"), DOWNLOAD_DELAY=0.015)
    trial.wait_a_while(run, 90)
    server.freeze() if fault == "frozen" else server.stop(kill=fault == "killed")
    time.sleep(trial.chance.uniform(0.5, 4))
    server.thaw()
    server.start()
    trial.end(run, must_succeed=True)
    if output:
        trial.check_rows(stored_rows(output, "checked"))
    return 1
