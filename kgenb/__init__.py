"""Knowledge graph embeddings with four independent seeds."""

__version__ = "0.5.0"

# Each loads on first use, so `import kgenb` loads neither NumPy nor PyTorch.
lazy from .analysis.ensemble import Ensemble
lazy from .analysis.external import ExternalRun
lazy from .analysis.group import Group
lazy from .config.settings import Settings
lazy from .data.fact_graph import FactGraph
lazy from .data.graph import Graph
lazy from .data.loading import inspect, load
lazy from .data.export import save
lazy from .errors import KgenbError, OutOfTime, Stopped
lazy from .execution.local import Local
lazy from .execution.notebooks import notebook
lazy from .execution.oar import Oar
lazy from .execution.slurm import Slurm
lazy from .execution.executor import Submission
lazy from .experiments.comparison import collect, compare, measure
lazy from .experiments.experiment import submit
lazy from .experiments.cross_validation import CrossValidation, cross_validate, load_cross_validation
lazy from .experiments.controls import scrutinise
lazy from .experiments.protocol import protocol
lazy from .experiments.reproduction import reproduce
lazy from .experiments.result_tables import draw_figures, save_results, task_table
lazy from .experiments.status import cancel, status
lazy from .experiments.study import Study, load_study, study
lazy from .experiments.sweep import Sweep, load_sweep, sweep
lazy from .experiments.wandb_sweep import create_wandb_sweep, join_wandb_sweep
lazy from .models.base import TripleModel
lazy from .training.extensions import TrainingEvent
lazy from .plots.comparisons import plot_datasets, plot_qualities, plot_sources, plot_voting
lazy from .plots.explanations import Explanation
lazy from .plots.folds import plot_folds
lazy from .plots.frontier import plot_frontier
lazy from .plots.groups import plot_groups
lazy from .plots.queries import plot_breakdown, plot_queries, plot_ranks
lazy from .plots.sweeps import plot_sweep
lazy from .plots.training import plot_curves, plot_norms
lazy from .plots.trajectory import plot_trajectory
lazy from .plots.trend import plot_trend
lazy from .runs.run import Run, load_run
lazy from .execution.train import train
lazy from .backends.dropout import Dropout
lazy from .backends.similarities import Similarity
lazy from .stability.predictions import prediction_stability
lazy from .stability.embeddings import space_stability

__all__ = [
    "CrossValidation",
    "Dropout",
    "Ensemble",
    "Explanation",
    "ExternalRun",
    "FactGraph",
    "Graph",
    "Group",
    "KgenbError",
    "Local",
    "Oar",
    "OutOfTime",
    "Run",
    "Settings",
    "Similarity",
    "Slurm",
    "Stopped",
    "Study",
    "Submission",
    "Sweep",
    "TrainingEvent",
    "TripleModel",
    "cancel",
    "collect",
    "compare",
    "create_wandb_sweep",
    "cross_validate",
    "draw_figures",
    "inspect",
    "join_wandb_sweep",
    "load",
    "load_cross_validation",
    "load_run",
    "load_study",
    "load_sweep",
    "measure",
    "notebook",
    "plot_breakdown",
    "plot_curves",
    "plot_datasets",
    "plot_folds",
    "plot_frontier",
    "plot_groups",
    "plot_norms",
    "plot_qualities",
    "plot_queries",
    "plot_ranks",
    "plot_sources",
    "plot_sweep",
    "plot_trajectory",
    "plot_trend",
    "plot_voting",
    "prediction_stability",
    "protocol",
    "reproduce",
    "save",
    "save_results",
    "scrutinise",
    "space_stability",
    "status",
    "study",
    "submit",
    "sweep",
    "task_table",
    "train",
]
