import subprocess

from harness.runtime.docker.engine import DEADLINE, OWNER, is_abandoned, owner_labels


def test_only_a_container_whose_owner_is_surely_gone_is_abandoned():
    with subprocess.Popen(["true"]) as ended:
        pass
    mine = owner_labels(60)
    here = mine[OWNER].rpartition("/")[0]
    assert not is_abandoned(mine)
    assert is_abandoned(mine | {OWNER: f"{here}/{ended.pid}"})
    assert not is_abandoned(mine | {OWNER: f"another-host/1/{ended.pid}"})
    assert is_abandoned({OWNER: "another-host/1/1", DEADLINE: "1000"})
    assert not is_abandoned({})
