"""`engine.py UID STORE FLAG`: a local run on a store that workers reach over HTTP, as on a cluster.

Filling a real disk would need root. So while the file FLAG exists, new files of the store lead to /dev/full.
"""

import sys
from pathlib import Path

import uvloop

from towline.local.home import Home
from towline.store import files
from towline_operator.local.pools import Sizing
from towline_operator.local.shell import LocalShell
from towline_operator.store import open_store


async def main(uid, url, flag):
    real_draft_for = files.draft_for

    def draft_for(target):
        draft = real_draft_for(target)
        if Path(flag).exists():
            draft.symlink_to("/dev/full")
        return draft

    files.draft_for = draft_for
    await LocalShell(Home(), uid, Sizing(2, 1), store=open_store(url)).run()


if __name__ == "__main__":
    uvloop.run(main(*sys.argv[1:]))
