"""Raising the limit that Slurm itself holds for one of our runs."""

from django.core.exceptions import ValidationError

from cluster.engines.run_folder import RunFolder
from cluster.models import SlurmLink
from cluster.selectors import runs_folder
from slurm.commands import SlurmError
from slurm.engine.batch import minutes_of
from slurm.selectors import slurm_of


def raise_limit(run_id: int, limit_s: int) -> None:
    """Ask Slurm for more time, which it grants only to its operators, or refuse with its words."""
    try:
        if not (job := RunFolder(runs_folder() / str(run_id)).read("slurm-job")):
            raise SlurmError("It has yet to take the job. Try again in a moment.")
        minutes = minutes_of(limit_s)
        slurm_of(SlurmLink.current()).run(
            "scontrol", "update", f"JobId={job}", f"TimeLimit={minutes}"
        )
    except OSError as error:
        raise ValidationError({"time_limit_s": f"Slurm does not extend it. {error}"}) from None
