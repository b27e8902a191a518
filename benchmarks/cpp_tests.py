"""Has a C++ compiler check every test of `export --cpp` against ORT's headers. Nothing is linked or run.

Other arguments go to the compiler. They name the headers of ORT's dependencies, and onnxruntime_config.h.
"""

import argparse
import subprocess
import tempfile
from collections import Counter
from pathlib import Path

from common import ortfuzz

FOLDERS = ("include/onnxruntime", "include/onnxruntime/core/session", "onnxruntime", "onnxruntime/test/util/include")
DEFINES = ("ONNX_NAMESPACE=onnx", "ONNX_ML", "ORT_DLL_IMPORT", "PLATFORM_POSIX")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("store", type=Path)
    parser.add_argument("source", type=Path, help="a checkout of ORT")
    args, rest = parser.parse_known_args()
    flags = [*(f"-I{args.source / each}" for each in FOLDERS), *(f"-D{each}" for each in DEFINES), *rest]
    with tempfile.TemporaryDirectory() as folder:
        tests = ortfuzz("export", args.store, "--cpp", "--out", folder).result["exported"]
        for style, count in Counter(each["style"] for each in tests).items():
            # The headers take far longer than any test, so the tests of one style go in together.
            text = "".join(f'#include "{each["path"]}/ortfuzz_test.cc"\n' for each in tests if each["style"] == style)
            command = ["c++", "-std=c++20", "-fsyntax-only", "-Wno-deprecated-declarations", *flags, "-x", "c++", "-"]
            status = subprocess.run(command, input=text, text=True).returncode
            incomplete = sum(bool(each["notes"]) for each in tests if each["style"] == style)
            print(f"{style}: {count} tests {'do not ' * bool(status)}compile; {incomplete} lack part of their repro")


if __name__ == "__main__":
    main()
