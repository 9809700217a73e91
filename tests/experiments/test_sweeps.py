import json
import os
import re
import shutil
import signal
import subprocess
import time
from pathlib import Path

import pytest
import torch
from tensorboard.backend.event_processing import plugin_event_multiplexer
from tensorboard.backend.event_processing.data_provider import MultiplexerDataProvider
from tensorboard.context import RequestContext
from tensorboard.plugins.base_plugin import TBContext
from tensorboard.plugins.hparams import backend_context, metadata

from nmt.experiments.leases import Pool, available_cores
from nmt.experiments.runs import RunFolder
from nmt.experiments.supervisor import Supervisor
from nmt.text.tokenizers import Tokenizers
from tests.support import TINY, assert_same_weights, call, finish, lines_of, start, wait_for

pytestmark = pytest.mark.skipif(not Path("/proc").is_dir(), reason="finds the jobs' processes in /proc")
TWO_GPUS = {"CUDA_VISIBLE_DEVICES": "GPU-a,GPU-b"}  # no such GPUs exist
needs_two_cores = pytest.mark.skipif(len(available_cores()) < 2, reason="two jobs each lease a core, and run at once")


def sweep(corpus, *overrides, env=None):
    settings = f"data.path={corpus}", "hydra.sweep.dir=sweep", "test=false"
    return start("train", "-m", *TINY, *settings, *overrides, env=env)


def job(name):
    return next((RunFolder(path) for path in Path("sweep").glob(f"{name}*")), None)


def has_saved(name):
    return job(name) and job(name).last.exists()


def hparams_in(folder):
    """Each run's settings by its folder's name, in the columns that TensorBoard's own server finds to differ."""
    runs = plugin_event_multiplexer.EventMultiplexer().AddRunsFromDirectory(str(folder)).Reload()
    context = backend_context.Context(TBContext(data_provider=MultiplexerDataProvider(runs, str(folder))))
    metadata_by_run = context.hparams_metadata(RequestContext(), "")
    known = context.hparams_from_data_provider(RequestContext(), "", None)
    experiment = context.experiment_from_metadata(RequestContext(), "", True, metadata_by_run, known)
    columns, found = [column.name for column in experiment.hparam_infos if column.differs], {}
    for run, content in metadata_by_run.items():
        values = metadata.parse_session_start_info_plugin_data(content[metadata.SESSION_START_INFO_TAG]).hparams
        found[Path(run).name] = {
            key: getattr(values[key], values[key].WhichOneof("kind")) for key in columns if key in values
        }
    return found


def processes(marker=""):
    """Each process that this test's sweep started, with its environment."""
    found = {}
    for path in Path("/proc").glob("[0-9]*/environ"):
        try:
            environment = dict(entry.partition("=")[::2] for entry in path.read_text(errors="replace").split("\0"))
        except OSError:
            continue
        if environment.get("NMT_LEASE_DIR") == os.environ["NMT_LEASE_DIR"] and marker in environment.get("NMT_JOB", ""):
            found[int(path.parent.name)] = environment
    return found


@needs_two_cores
@pytest.mark.heavy
def test_jobs_share_two_devices_fail_alone_and_a_rerun_finishes_what_was_left(corpus, request):
    half = f"jobs.cores={len(available_cores()) // 2}"
    process = sweep(corpus, "trainer.max_epochs=9999,1,2", "trainer.logger=true", half)
    wait_for(lambda: has_saved("trainer.max_epochs=9999"))
    (endless,) = processes("max_epochs=9999")
    request.addfinalizer(lambda: [os.kill(pid, signal.SIGKILL) for pid in processes("max_epochs=9999")])
    os.kill(endless, signal.SIGSTOP)  # it keeps its lease, and leaves the core to the others
    # The endless job holds one device, so the others can only finish by taking turns on the second.
    while not (job("trainer.max_epochs=2") and job("trainer.max_epochs=2").state() == "finished"):
        assert len(processes("max_epochs")) <= 2 and process.poll() is None
        time.sleep(0.2)
    leases = [job(f"trainer.max_epochs={n}").status()["lease"] for n in (9999, 1, 2)]
    assert leases[0] != leases[1] == leases[2]
    wait_for(lambda: "finished" in Path("sweep/leaderboard.html").read_text().partition('id="states"')[2][:40])
    os.kill(endless, signal.SIGKILL)
    result = finish(process)
    assert result.code == 1 and "1 of 3 jobs" in result.out and "Traceback" not in result.out, result.out
    assert "killed by SIGKILL" in result.out
    assert "[trainer.max_epochs=2] epoch 2/2" in result.out and "Best checkpoint" in result.out
    assert {1, 2} <= {settings["trainer.max_epochs"] for settings in hparams_in("sweep").values()}

    # Other job numbers, and the same settings
    process = sweep(corpus, "trainer.max_epochs=2,9999,1", "trainer.logger=true")
    epochs = len(job("trainer.max_epochs=9999").status()["history"])
    wait_for(lambda: len(job("trainer.max_epochs=9999").status()["history"]) > epochs)
    process.send_signal(signal.SIGTERM)
    result = finish(process)
    assert result.code == 143 and result.out.count("already finished") == 2 and "9999] resumed" in result.out
    assert job("trainer.max_epochs=9999").state() == "interrupted"
    wait_for(lambda: not processes(), 20)


@pytest.mark.parametrize("send, code", [(os.killpg, 130), (os.kill, -9)], ids=["ctrl-c", "kill-9"])
@pytest.mark.heavy
def test_a_stopped_sweep_leaves_no_orphan(corpus, send, code):
    # Each job wants every core, so one worker trains while the other waits.
    process = sweep(corpus, "seed=1,2", "trainer.max_epochs=9999", "jobs.cores=9999", env={"CUDA_VISIBLE_DEVICES": ""})
    (first,) = wait_for(lambda: list(filter(has_saved, ["seed=1", "seed=2"])))
    send(process.pid, signal.SIGINT if code > 0 else signal.SIGKILL)
    result = finish(process)
    assert result.code == code and "Traceback" not in result.out, result.out
    wait_for(lambda: not processes(), 30)
    assert job(first).status()["state"] == "interrupted" and list(filter(has_saved, ["seed=1", "seed=2"])) == [first]
    assert not list(Path("sweep").glob(".sweep-*"))


@pytest.mark.heavy
def test_optuna_outlives_a_failed_trial(corpus):
    # A ratio above 1 is refused. The sampler is seeded, and its first trials fall on both sides.
    trials = "hydra.sweeper.n_trials=3", "hydra.sweeper.n_jobs=1", "teacher_forcing.ratio=interval(0,1.4)"
    result = finish(sweep(corpus, "sweep=optuna", *trials, "trainer.max_epochs=1"))
    outcomes = re.findall(r"\] (failed|finished)", result.out)
    assert len(outcomes) == 3 and "failed" in outcomes[:2] and "finished" in outcomes, result.out
    assert "best_params" in Path("sweep/optimization_results.yaml").read_text()


@pytest.mark.parametrize(
    "values, cause",
    [
        ("optimizer.lr=0.1,-1", "optimizer.lr must be"),
        ("model=luong,mien", "'mien'"),
        ("trainer.max_epoch=1,2", "did you mean trainer.max_epochs"),
        ("data.path=none.tsv,other.tsv", "no file at"),
        ("+data.tests.news=none.tsv", "no file at"),
        ("+data.extra.more.path=none.tsv", "no file at"),
        ("experiment=fast,none.yaml", "Cannot read experiment=none.yaml"),
    ],
)
def test_a_bad_value_is_refused_before_any_job_starts(values, cause):
    assert cause in call("train", "-m", values, "hydra.sweep.dir=sweep").error and not list(Path().glob("sweep/*/"))


def test_a_pruned_sweep_resumes_shares_its_work_and_can_be_finished(corpus, jobs_in_this_process, monkeypatch):
    learnt, train = [], Tokenizers.train
    monkeypatch.setattr(Tokenizers, "train", lambda *arguments: learnt.append(1) or train(*arguments))
    settings = *TINY, f"data.path={corpus}", "test=false", "schedule.name=linear", "trainer.max_steps=24"
    command = "train", "-m", *settings, "optimizer.lr=1e-6,0.02", "select_by=val/loss", "hydra.sweep.dir=sweep"
    assert call(*command, "prune=halving").code == 0 and len(learnt) == 1 and not list(Path("sweep").glob(".shared*"))
    slow, quick = job("optimizer.lr=1e-06"), job("optimizer.lr=0.02")
    assert (slow.state(), slow.status()["history"][-1]["step"], quick.state()) == ("pruned", 4, "finished")
    assert call("train", *settings, "hydra.run.dir=unbroken").code == 0
    assert_same_weights(quick.last, "unbroken/checkpoints/last.ckpt")
    assert "already pruned" in call(*command, "prune=halving").out and len(jobs_in_this_process) == 4
    assert call(*command).code == 0 and slow.state() == "finished"


def test_jobs_are_known_by_all_that_differs_also_from_an_earlier_commands(corpus, monkeypatch):
    monkeypatch.setattr(Supervisor, "_carry_out", lambda *_: None)
    for folder in ("raw", "clean"):
        Path(folder).mkdir()
        shutil.copy(corpus, folder)
    Path("deep.yaml").write_text("experiment: fast\nmodel.encoder_layers: 2\ntrainer:\n  max_epochs: 99\n")
    call("train", "-m", "hydra.sweep.dir=sweep", "data.path=raw/pairs.tsv,clean/pairs.tsv")
    call(
        "train",
        "-m",
        "hydra.sweep.dir=sweep",
        "data.path=raw/pairs.tsv",
        "experiment=deep.yaml",
        "data.max_examples=null,99",
    )
    deep = job("data.max_examples=99,data.path=raw_pairs.tsv,experiment=deep-")
    config = deep.config()
    assert (config["model"]["encoder_layers"], config["optimizer"]["name"]) == (2, "muon")
    assert (config["trainer"]["max_epochs"], config["trainer"]["max_steps"]) == (99, -1)
    assert "experiment=deep.yaml" in deep.status()["overrides"]


def test_a_job_that_auto_began_with_additive_attention_keeps_it(corpus, monkeypatch):
    monkeypatch.setattr(Supervisor, "_carry_out", lambda *_: None)
    command = "train", "-m", "hydra.sweep.dir=sweep", f"data.path={corpus}", "experiment=auto"
    former = ["model.attention=additive", "data.placeholders=0.0", "loss.sampled=False"]
    former += ["model.init=plain", "data.aligned=0.0", "members=1", "loss.guide=0.0"]
    call(*command, *former)
    (path,) = Path("sweep").glob("*/status.json")
    status = json.loads(path.read_text())
    status.pop("release", None)
    status["overrides"] = [override for override in status["overrides"] if override not in former]
    path.write_text(json.dumps(status))
    assert "keeps that one's defaults" in call(*command).out and list(Path("sweep").glob("*/status.json")) == [path]


def test_optunas_storage_is_refused_in_one_line():
    assert "run again with the same" in call("train", "sweep=optuna", "hydra.sweeper.storage=sqlite:///a.db").error


@pytest.mark.heavy
@needs_two_cores
def test_on_submitit_a_cancelled_job_fails_alone_and_one_that_times_out_resumes(corpus):
    settings = "cluster=slurm", "hydra/launcher=submitit_local", "hydra.launcher.gpus_per_node=0", "seed=1,2"
    process = sweep(corpus, *settings, "trainer.max_epochs=9999", "jobs.cores=1", "hydra.launcher.timeout_min=5")

    def worker(name):
        """The parent of the process that trains."""
        (pid,) = processes(f"/sweep/{name}-")
        return int(Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[1])

    wait_for(lambda: has_saved("seed=1") and has_saved("seed=2"))
    os.kill(worker("seed=1"), signal.SIGKILL)
    os.kill(worker("seed=2"), signal.SIGUSR2)  # as SLURM does shortly before the time is up
    wait_for(lambda: "Resuming from step" in job("seed=2").log_file.read_text())
    assert any("ended early" in line for line in process.stdout)
    assert process.poll() is None and job("seed=2").state() == "running" and job("seed=1").state() != "finished"
    process.kill()
    wait_for(lambda: not processes(), 60)


@pytest.mark.slurm
@pytest.mark.timeout(900)  # SLURM holds a requeued job back for two minutes
def test_on_slurm_cancelled_jobs_fail_alone_and_requeued_ones_resume(corpus):
    """The node must share this file system."""
    name = f"nmt-test-{os.getpid()}"
    cluster = (
        "cluster=slurm",
        "hydra.launcher.cpus_per_task=2",
        "hydra.launcher.mem_gb=2",
        f"hydra.launcher.name={name}",
    )

    def queue(*options):
        return subprocess.check_output(["squeue", "-h", f"--name={name}", "-o%i", "-Si", *options], text=True).split()

    held = "+hydra.launcher.additional_parameters.hold=true"  # until this test lets each one go
    process = sweep(corpus, *cluster, held, "seed=1,2,3,4", "trainer.max_epochs=60", "jobs.cores=1")
    wait_for(lambda: len(queue()) == 4)
    waiting, running, requeued, timed_out = queue()
    subprocess.check_call(["scancel", waiting])
    for seed, job_id, command in [
        (2, running, ["scancel"]),
        (3, requeued, ["scontrol", "requeue"]),
        (4, timed_out, ["scancel", "--signal=USR2"]),  # as SLURM does shortly before the time is up
    ]:
        subprocess.check_call(["scontrol", "release", job_id])
        wait_for(lambda seed=seed: has_saved(f"seed={seed}"))
        subprocess.check_call([*command, job_id])
    out, _ = process.communicate(timeout=800)
    assert process.returncode == 1 and "2 of 4 jobs" in out and not queue(), out
    assert "never left the queue" in job("seed=1").status()["error"] and "SIGTERM" in job("seed=2").status()["error"]
    for resumed in (job("seed=3"), job("seed=4")):
        assert resumed.state() == "finished" and "Resuming from step" in resumed.log_file.read_text()
        assert [entry["epoch"] for entry in resumed.status()["history"]] == list(range(1, 61))


@pytest.mark.slurm
def test_on_slurm_a_search_is_pruned(corpus):
    cluster = "cluster=slurm", "hydra.launcher.cpus_per_task=1", "hydra.launcher.mem_gb=2"
    search = "sweep=optuna", "hydra.sweeper.n_trials=3", "prune=halving"
    result = finish(sweep(corpus, *cluster, *search, "trainer.max_epochs=4"))
    states = sorted(RunFolder(path.parent).state() for path in Path("sweep").glob("*/status.json"))
    assert result.code == 0 and states == ["finished", "pruned", "pruned"], result.out


@pytest.mark.heavy
def test_the_slurm_config_runs_on_submitits_local_executor(corpus):
    settings = "cluster=slurm", "hydra/launcher=submitit_local", "hydra.launcher.gpus_per_node=0", "seed=1"
    result = finish(sweep(corpus, *settings, "trainer.max_epochs=1", env={}))
    assert result.code == 0, result.out
    assert job("job").state() == "finished"


@pytest.mark.skipif(torch.cuda.is_available(), reason="needs a torch that finds no GPU")
@pytest.mark.heavy
def test_each_job_gets_its_own_gpu_and_fails_if_torch_cannot_use_it(corpus):
    result = finish(sweep(corpus, "trainer.accelerator=auto", "seed=1,2", env=TWO_GPUS))
    errors = [job(f"seed={seed}").status()["error"] for seed in (1, 2)]
    assert result.code == 1 and "2 of 2 jobs" in result.out and not list(Path("sweep").rglob("*.ckpt"))
    assert [re.search(r"given a GPU \(CUDA_VISIBLE_DEVICES=(.+?)\)", error)[1] for error in errors] == [
        "GPU-a",
        "GPU-b",
    ]


@pytest.mark.heavy
def test_a_sweep_over_simulated_gpus_finishes_with_each_job_on_one_of_them(corpus):
    """The jobs' processes are real. In them, the check that torch can use the leased GPU is stood down."""
    Path("simulate.py").write_text(
        "import os, lightning, nmt.training.checks\n"
        "nmt.training.checks.refuse_unusable_gpu = lambda _: None\n"
        "class Note(lightning.Callback):\n"
        "    def __init__(self, folder): self.folder = folder\n"
        "    def on_train_end(self, *_): open(f'{self.folder}/gpu', 'w').write(os.environ['CUDA_VISIBLE_DEVICES'])\n"
    )
    note = "callbacks.note._target_=simulate.Note", "callbacks.note.folder=${hydra:runtime.output_dir}"
    result = finish(sweep(corpus, "trainer.accelerator=auto", "seed=1,2,3", "trainer.max_steps=2", *note, env=TWO_GPUS))
    assert result.code == 0, result.out
    jobs = [job(f"seed={seed}") for seed in (1, 2, 3)]
    given = [(each.path / "gpu").read_text() for each in jobs]
    assert given[:2] == ["GPU-a", "GPU-b"] and [each.status()["lease"] for each in jobs] == [f"gpu {x}" for x in given]
    assert [row.split(",")[1] for row in lines_of("sweep/table.csv")] == ["seeds", "3"]
    assert len({each.splits.stat().st_ino for each in jobs}) == 1  # the pairs are on the disk once


def test_hydras_interpolations_work_in_a_sweep(corpus, jobs_in_this_process):
    logger = "_target_=lightning.pytorch.loggers.CSVLogger", "save_dir=logs", "name=job${hydra:job.num}"
    settings = *TINY, f"data.path={corpus}", "trainer.max_steps=1", "test=false", "hydra.sweep.dir=sweep"
    assert call("train", "-m", *settings, "seed=1,2", *(f"loggers.csv.{x}" for x in logger)).code == 0
    assert sorted(os.listdir("logs")) == ["job0", "job1"] and not Path("sweep/checkpoints").exists()


def test_a_sweep_says_once_that_it_waits_for_anothers_cores(corpus):
    with Pool.for_job("cpu", 1, 1, cores_per_job=9999).lease():
        process = sweep(corpus, "seed=1")
        assert any("Waiting for a GPU or cores" in line for line in process.stdout)
        process.terminate()
        assert "Waiting" not in finish(process).out


def test_a_job_runs_again_once_its_corpus_has_changed_and_its_old_results_are_kept(corpus, jobs_in_this_process):
    shutil.copy(corpus, "pairs.tsv")
    command = "train", "-m", *TINY, "data.path=pairs.tsv", "hydra.sweep.dir=sweep", "trainer.max_steps=1", "seed=1"
    assert call(*command).code == 0 and "already finished" in call(*command).out
    before = job("job").metrics()
    Path("pairs.tsv").write_text("\n".join(lines_of(corpus)[50:]))
    result = call(*command)
    assert result.code == 0 and "pairs.tsv has changed" in result.out and len(lines_of("sweep/leaderboard.csv")) == 2
    assert (
        job("outdated/job").metrics() == before
        and job("job").metrics()["data/train_pairs"] < before["data/train_pairs"]
    )


def test_each_cluster_job_asks_for_its_own_gpus_and_a_refusal_gets_one_line(corpus, monkeypatch):
    for name in ("sbatch", "srun"):
        Path(name).write_text('#!/bin/sh\ncat "$1" >> submitted\necho "sbatch: error: invalid partition" >&2\nexit 1')
        Path(name).chmod(0o755)
    monkeypatch.setenv("PATH", f"{Path.cwd()}:{os.environ['PATH']}")
    settings = "cluster=slurm", "trainer.accelerator=auto,cpu", "trainer.devices=2,auto"
    result = finish(sweep(corpus, *settings))
    scripts = Path("submitted").read_text().split("#!/bin/bash")[1:]
    assert [re.findall(r"--gpus-per-node=(\d+)", script) for script in scripts] == [["2"], ["1"], [], []]
    assert result.code == 1 and "Traceback" not in result.out
    assert "failed: The cluster refused the job: sbatch: error: invalid partition\n" in result.out


def test_hparams_has_a_column_for_what_differs_between_sweeps_and_single_runs(corpus, jobs_in_this_process):
    settings = *TINY, f"data.path={corpus}", "trainer.max_steps=1", "test=false", "trainer.logger=true"
    assert call("train", "-m", *settings, "seed=1,2", "hydra.sweep.dir=all/sweep").code == 0
    assert call("train", *settings, "model.dropout=0.25", "hydra.run.dir=all/single").code == 0
    found = hparams_in("all")
    assert len(found) == 3 and found["single"]["model.dropout"] == 0.25 and found["single"]["seed"] == 42


@pytest.mark.heavy
def test_the_leaderboard_tells_the_truth_while_jobs_run_and_after_ctrl_c(corpus, page):
    process = sweep(corpus, "trainer.max_epochs=9999", "seed=1,2", f"jobs.cores={len(os.sched_getaffinity(0))}")

    def shown():
        page.goto(Path("sweep/leaderboard.html").absolute().as_uri())
        return sorted(text.strip() for text in page.locator("#jobs .state").all_text_contents())

    wait_for(Path("sweep/leaderboard.html").exists)
    assert shown() == ["running", "waiting"] and not page.is_visible("#stopped")
    page.clock.set_fixed_time(time.time() + 3600)  # as if the sweep had been killed
    assert shown() == ["interrupted", "not started"] and page.is_visible("#stopped")
    page.clock.set_fixed_time(time.time())
    wait_for(lambda: any(RunFolder(path).status().get("history") for path in Path("sweep").glob("seed=*")))
    os.killpg(process.pid, signal.SIGINT)
    assert "To carry on" in finish(process).out and shown() == ["interrupted", "not started"]
    assert float(page.locator("#jobs td:nth-child(3)").first.inner_text()) >= 0
    assert page.inner_text("#stopped code").endswith("hydra.sweep.dir=sweep")
