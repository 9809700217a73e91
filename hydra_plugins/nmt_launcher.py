"""Makes nmt's launcher known to Hydra, which takes plug-ins from the `hydra_plugins` namespace alone."""

from nmt.experiments import launcher


class SweepLauncher(launcher.SweepLauncher):
    """The launcher that conf/hydra/launcher/nmt.yaml names."""
