"""The chart renderer, as a program of its own: JSON in on stdin, and out on stdout.

Its JavaScript engine reserves more address space than `ulimit -v` usually allows, and then aborts
the whole process.
"""

import json
import sys

import vl_convert

if __name__ == "__main__":
    specs = json.load(sys.stdin)
    if specs is None:
        json.dump(vl_convert.javascript_bundle(), sys.stdout)  # type: ignore[call-arg]
    else:
        drawn = {name: vl_convert.vegalite_to_svg(spec) for name, spec in specs.items()}
        json.dump(drawn, sys.stdout)
