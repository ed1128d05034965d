"""What a researcher waits for on an idle server, in seconds on the clock."""

import statistics
import subprocess
import sys
import time

from benchmarks.served import COMMAND, first_instruction_s, running


def median_s(run, tries: int = 11) -> float:
    times = []
    for _ in range(tries):
        began = time.perf_counter()
        run()
        times.append(time.perf_counter() - began)
    return statistics.median(times)


def main() -> None:
    with running() as (_, client, environment):
        delay_s = first_instruction_s(
            lambda script: client.post("jobs/", {"command": script, "tasks": [{}]})
        )
        print(f"Submission to first instruction: {delay_s:.3f} s")

        sweep = {"command": "true", "tasks": [{}], "array": "0-99999", "hold": True}
        print(f"An array of 100,000: {median_s(lambda: client.post('jobs/', sweep)):.3f} s")
        print(f"Rows in the queue for 11 of those: {client.get('jobs/', state='pending')['count']}")

        queue_s, bare_s = (
            median_s(lambda words=words: subprocess.check_output(words, env=environment))
            for words in ([*COMMAND, "queue"], [sys.executable, "-c", "pass"])
        )
        print(f"sharewood queue: {queue_s:.3f} s, where a bare Python takes {bare_s:.3f} s")


if __name__ == "__main__":
    main()
