import psutil
import pytest

from msss.runtime import memory

MB = 1 << 20


@pytest.mark.parametrize(
    ("membership", "files", "slurm", "limit"),
    [
        ("0::/", {"memory.max": "max"}, {}, None),
        ("0::/", {"memory.max": 64 * MB}, {}, 64 * MB),
        ("0::/job/step", {"job/memory.max": 32 * MB, "job/step/memory.max": "max"}, {}, 32 * MB),
        ("4:memory:/docker/a\n3:cpu:/", {"memory/memory.limit_in_bytes": 16 * MB}, {}, 16 * MB),
        ("4:memory:/", {"memory/memory.limit_in_bytes": 2**63 - 4096}, {}, None),
        ("", {}, {"MEM_PER_NODE": "100"}, 100 * MB),
        ("", {}, {"MEM_PER_CPU": "10", "CPUS_ON_NODE": "4"}, 40 * MB),
        ("", {}, {"MEM_PER_NODE": "0"}, None),
    ],
)
def test_the_tightest_limit_is_found(tmp_path, monkeypatch, membership, files, slurm, limit):
    for name, content in {"cgroup": membership, **files}.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(str(content))
    monkeypatch.setattr(memory, "_MEMBERSHIP", tmp_path / "cgroup")
    monkeypatch.setattr(memory, "_GROUPS", tmp_path)
    for name in ("MEM_PER_NODE", "MEM_PER_CPU", "CPUS_ON_NODE"):
        monkeypatch.setenv(f"SLURM_{name}", slurm.get(name, ""))
    assert memory.memory_limit() == (limit or psutil.virtual_memory().total)
