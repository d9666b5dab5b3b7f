"""Lists each file's first command that clang-tidy can follow: tidy_commands.py COMPILE_COMMANDS FOLDER"""

import json
import sys
from pathlib import Path

if __name__ == "__main__":
    commands = json.loads(Path(sys.argv[1]).read_text())
    by_file = {entry["file"]: entry for entry in reversed(commands) if " -x cu " not in entry["command"]}
    folder = Path(sys.argv[2])
    folder.mkdir(exist_ok=True)
    (folder / "compile_commands.json").write_text(json.dumps(list(by_file.values())))
