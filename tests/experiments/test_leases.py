import os
import subprocess
import sys
from contextlib import ExitStack

import pytest

from nmt import InputError
from nmt.experiments import leases
from nmt.experiments.leases import Pool, available_cores


def test_every_gpu_gets_one_job_before_any_gets_two(monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "5,3")
    pool = Pool.for_job("auto", 1, per_gpu=2, cores_per_job=1)
    with ExitStack() as stack:
        leases = [stack.enter_context(pool.lease()) for _ in range(4)]
        assert [lease.environment["CUDA_VISIBLE_DEVICES"] for lease in leases] == ["5", "3", "5", "3"]
        assert stack.enter_context(pool.lease()) is None


def test_a_job_takes_all_its_gpus_or_none(monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "0,1,2")
    double, single = (Pool.for_job("auto", devices, 1, 1) for devices in (2, 1))
    with double.lease() as first:
        with double.lease() as refused:
            assert refused is None
        with single.lease() as second:
            assert (first.label, second.label) == ("gpu 0,1", "gpu 2")
    with pytest.raises(InputError, match="only 3 GPUs"):
        Pool.for_job("auto", 4, 1, 1)


def test_cores_are_not_oversubscribed_and_a_lease_lasts_as_long_as_its_job(monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    pool = Pool.for_job("auto", 1, 1, cores_per_job=os.cpu_count() + 1)
    with pool.lease() as lease:
        job = subprocess.Popen([sys.executable, "-c", "input()"], stdin=subprocess.PIPE, pass_fds=lease.descriptors)
    with job:
        assert lease.environment["OMP_NUM_THREADS"] == str(len(available_cores()))
        with Pool.for_job("auto", 1, 1, 1).lease() as refused:
            assert refused is None
        job.kill()
    with pool.lease() as again:
        assert again.label == lease.label


def test_mig_instances_and_amd_gpus_are_leased_too(monkeypatch, tmp_path):
    listing = "GPU 0: A100 (UUID: GPU-a)\n  MIG 3g.20gb Device 0: (UUID: MIG-b)\n  MIG 3g.20gb Device 1: (UUID: MIG-c)"
    (tmp_path / "nvidia-smi").write_text(f"#!/bin/sh\necho '{listing}\nGPU 1: A100 (UUID: GPU-d)'")
    (tmp_path / "nvidia-smi").chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    assert leases.visible_gpus() == (["MIG-b", "MIG-c", "1"], "CUDA_VISIBLE_DEVICES")

    for node, units in enumerate((0, 440, 440)):
        (tmp_path / str(node)).mkdir()
        (tmp_path / f"{node}/properties").write_text(f"cpu_cores_count 8\nsimd_count {units}\n")
    monkeypatch.setattr(leases, "_AMD_NODES", tmp_path)
    monkeypatch.setattr(leases, "version", lambda _: "2.13.0+rocm7.1")
    assert leases.visible_gpus() == (["0", "1"], "HIP_VISIBLE_DEVICES")
    monkeypatch.setenv("ROCR_VISIBLE_DEVICES", "4,6")
    with Pool.for_job("auto", 1, 1, 1).lease() as lease:
        assert lease.environment["ROCR_VISIBLE_DEVICES"] == "4" and "CUDA_VISIBLE_DEVICES" not in lease.environment
