import re
import subprocess
from pathlib import Path

from tests.server import Server


def test_the_curl_lines_of_the_page_on_streams(tmp_path):
    page = (Path(__file__).parents[2] / "docs/streams.md").read_text(encoding="utf-8")
    script = "".join(re.findall(r"^```sh\n(.*?)^```", page, re.DOTALL | re.MULTILINE))
    with Server(tmp_path) as server:
        script = script.replace("localhost:8000", f"localhost:{server.port}")
        answers = subprocess.run(["sh", "-ec", script], capture_output=True, text=True, check=True).stdout
    assert '"status":' not in answers
    assert re.findall(r'"type":"(\w+)"', answers) == ["merged"]
    assert '"outliers":[false,true]' in answers
