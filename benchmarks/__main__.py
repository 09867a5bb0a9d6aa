"""The benchmarks of training, decoding, preparation and overheads, each in its own process.

python -m benchmarks [--json]
"""

import argparse
import json
import os
import subprocess
import sys

# Name -> (module and arguments, variables)
SUITES = {
    "models": (["models"], {}),
    "other layouts and sizes": (["models", "--wide", "--precision", "auto"], {}),
    "a CPU without bf16": (["models", "butd-train", "--precision", "auto"], {"ONEDNN_MAX_CPU_ISA": "AVX2"}),
    "a plain model": (["plain_model"], {}),
    "overheads": (["overheads"], {}),
    "preparation": (["preparation"], {}),
    "caption files": (["captions"], {}),
    "feature import": (["feature_import"], {}),
    "annotation": (["annotation"], {}),
}

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--json", action="store_true")
as_json, results = parser.parse_args().json, {}
for name, ((module, *arguments), variables) in SUITES.items():
    command, environment = [sys.executable, "-m", f"benchmarks.{module}", *arguments], os.environ | variables
    if as_json:
        results[name] = json.loads(subprocess.check_output([*command, "--json"], env=environment))
    else:
        print(f"== {name}", flush=True)
        subprocess.run(command, env=environment, check=True)
if as_json:
    print(json.dumps(results))
