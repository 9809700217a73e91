# @package _global_
# One SLURM task for each job of a sweep. Needs the extra: pip install -e '.[slurm]'
# A job asks for as many GPUs as it has trainer.devices, unless you set hydra.launcher.gpus_per_node or gres.
# Add your site's settings, such as hydra.launcher.partition=gpu.
defaults:
  - override /hydra/launcher: submitit_slurm

hydra:
  mode: MULTIRUN
  launcher:
    _target_: hydra_plugins.nmt_launcher.SweepLauncher   # it takes the settings of submitit's launcher
    timeout_min: 240    # shortly before this, a job saves and goes back into the queue
    nodes: 1
    tasks_per_node: 1   # the job starts its own ranks
    cpus_per_task: 4
    mem_gb: 16
