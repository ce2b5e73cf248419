"""Uses the installed package on a real server, and prints what it saw. `tests/kvm/api/driven.rs` judges that."""

import json
from contextlib import closing, suppress

from skep_client import Exit, Output, Skep, SkepError


class Mishap(Exception):
    """An error in the caller's own code."""


seen: dict[str, object] = {}

try:
    Skep("http://skep.test")
except ValueError as mistake:
    seen["in_the_clear"] = str(mistake)

with suppress(Mishap), Skep().open() as colony:
    ran = colony.run("cat; exit 3", stdin="né")
    seen["run"] = [ran.exit_code, ran.stdout]

    with closing(colony.stream("echo early; sleep 9999")) as events:
        first = next(events)
        seen["first_streamed"] = first.text if isinstance(first, Output) else None
    *_, last = colony.stream(["sh", "-c", "echo a; exit 7"])
    seen["streamed_exit"] = last.exit_code if isinstance(last, Exit) else None

    colony.write("new folder/a&b", bytes([0, 255, 10]))
    seen["bytes"] = list(colony.read("new folder/a&b"))
    try:
        colony.write(".env", "x")
    except SkepError as error:
        seen["refusal"] = error.code

    colony.write("log", "one\n")
    with colony.fork() as copy:
        copy.run("echo two >> log")
        seen["forked"] = [each.run(["cat", "log"]).stdout for each in (colony, copy)]
        raise Mishap

seen["statuses"] = [each.show().status for each in (colony, copy)]
print(json.dumps(seen))
