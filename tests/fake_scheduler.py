"""Slurm's and OAR's commands over a JSON file. Jobs only queue; a test runs them itself."""

import json
import os
import re
import sys
from pathlib import Path

COMMANDS = "sbatch squeue scancel scontrol srun oarsub oarstat oardel".split()


def parse_slurm_jobs(script):
    """Return the jobs of `script`. As in sbatch, a variable overrides a directive."""
    directives = dict(re.findall(r"#SBATCH --([\w-]+)=(.*)", script))
    job = {
        key: os.environ.get(f"SBATCH_{key.upper().replace('-', '_')}", directives.get(key))
        for key in ("job-name", "partition", "account", "clusters")
    }
    job |= {"name": job["job-name"], "command": script}
    job["variables"] = [name for name in os.environ if name.startswith("SLURM_")]
    last = re.search(r"array=0-(\d+)", script)
    return [job | {"index": index} for index in (range(int(last[1]) + 1) if last else ["N/A"])]


def is_selected(job, command, options):
    """Return whether `squeue` or `scancel` selects `job`."""
    return (
        job["name"] in (options.get("-n") or options["--name"]).split(",")
        and job["clusters"] == options.get("--clusters")
        and os.environ.get(f"{command.upper()}_PARTITION") in (None, job["partition"])
    )


def list_oar_jobs(jobs, words):
    """Return the records that `oarstat -J` prints, in OAR 3's form if FAKE_OAR_VERSION is 3."""
    has_index = "-f" in words or os.environ.get("FAKE_OAR_VERSION") != "3"
    return {
        job_id: {"name": job["name"], "state": "Waiting"}
        | ({"array_index": job["index"]} if has_index else {})
        for job_id, job in enumerate(jobs)
        if "-j" not in words or str(job_id) in words
    }


def main(queue_file, command, *words):
    jobs = json.loads(queue_file.read_bytes())
    options = dict(zip(words, words[1:], strict=False))
    if command == "srun":
        words = words[words.index("--ntasks=1") + 1 :]
        os.execv(words[0], words)
    elif command == "scontrol":
        print("MaxArraySize            = 4")
    elif command == "sbatch":
        jobs += parse_slurm_jobs(Path(words[0]).read_text(encoding="utf-8"))
        print("Submitted batch job 7")
    elif command == "oarsub":
        indices = range(1, int(options["--array"]) + 1)
        jobs += [{"name": options["--name"], "index": i, "command": words[-1]} for i in indices]
    elif command == "squeue":
        if "--clusters" in options:
            print("CLUSTER:", options["--clusters"])
        for job in jobs:
            if is_selected(job, command, options):
                print(job["name"], job["index"], "PENDING")
    elif command == "oarstat" and jobs:
        print(json.dumps(list_oar_jobs(jobs, words)))
    elif command == "scancel":
        jobs = [job for job in jobs if not is_selected(job, command, options)]
    elif command == "oardel":
        jobs = [job for job_id, job in enumerate(jobs) if str(job_id) not in words]
    queue_file.write_text(json.dumps(jobs), encoding="utf-8")


if __name__ == "__main__":
    main(Path(sys.argv[1]), *sys.argv[2:])
