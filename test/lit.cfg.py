# ruff: noqa: F821 (lit provides `config`)
import os

import lit.formats

config.name = "xopt"
config.test_format = lit.formats.ShTest()
config.suffixes = [".mlir", ".test"]
config.excludes = ["Inputs", "python"]
config.test_source_root = os.path.dirname(__file__)
config.environment["PATH"] = os.pathsep.join([*config.tool_dirs, os.environ["PATH"]])
config.substitutions += [("%c-api", config.c_api_flags), ("%mocks", config.mock_flags)]
