"""Where each thing lies in a workspace. Nothing else spells a path."""

from trainable.keys import KEY_PATTERN, key_of

TRIALS, MODELS, STUDIES, SWEEPS, DRIVERS = "trials", "models", "studies", "sweeps", "drivers"
REPORTS, MLFLOW, TRACKING = "reports", "mlflow", "tracking"
FEATURES, SPLITS, TEXT = "prepared/features", "prepared/splits", "prepared/text"
VOCABULARIES, ANNOTATIONS, PARSERS = "prepared/vocabularies", "prepared/annotations", "prepared/parsers"
EXTRACTED = "prepared/extracted"
PLUGINS, FROZEN, PHOTOGRAPHS = "plugins", "prepared/frozen", "prepared/photographs"
CHECKPOINT_PREFIX = "checkpoint-"
SET_PREFIX = "set-"  # of a trial's outputs on a further evaluation set

# The workspace may also be the user's own folder, so these patterns tell capsweep's files from others.
# Each pattern's group is what is kept or deleted whole.
_KEY = KEY_PATTERN.pattern
OWN_FILES = {
    TRIALS: rf"({_KEY})/(?:record\.json|{SET_PREFIX}{_KEY}/results\.json"
    rf"|(?:val|(?:test-|{SET_PREFIX}){_KEY})/(?:captions\.json|[\w-]+-{_KEY}\.npz))",
    MODELS: rf"({_KEY})/(?:(?:done|owner|frozen)\.json|(?:weights|{CHECKPOINT_PREFIX}\d{{12}})\.npz)",
    FEATURES: rf"({_KEY}\.h5)",
    EXTRACTED: rf"({_KEY})/{_KEY}\.(?:npz|json)",
    SPLITS: rf"({_KEY}\.json)",
    TEXT: rf"({_KEY}/(?:layout\.json|(?:train|val|test)-{_KEY}\.npz))",
    FROZEN: rf"({_KEY}\.npz)",
    PHOTOGRAPHS: rf"({_KEY}\.zip)",
    STUDIES: rf"({_KEY}\.json)",
    ANNOTATIONS: rf"({_KEY}/{_KEY}\.parquet)",
    VOCABULARIES: rf"({_KEY}\.json)",
}


def record_path(trial: str) -> str:
    return f"{TRIALS}/{trial}/record.json"


def captions_path(trial: str, evaluation: str) -> str:
    """JSON: `image_ids`, and what `metrics.inputs.Outputs` stores."""
    return f"{TRIALS}/{trial}/{evaluation}/captions.json"


def results_path(trial: str, evaluation: str) -> str:
    """For a further evaluation set: the best captions, in COCO's results format."""
    return f"{TRIALS}/{trial}/{evaluation}/results.json"


def statistics_path(trial: str, evaluation: str, signature: str) -> str:
    return f"{TRIALS}/{trial}/{evaluation}/{signature.partition('|')[0]}-{key_of(signature)}.npz"


def model_folder(model: str) -> str:
    return f"{MODELS}/{model}"


def weights_path(model: str) -> str:
    return f"{MODELS}/{model}/weights.npz"


def done_path(model: str) -> str:
    """It is written last, so a model that has it is trained."""
    return f"{MODELS}/{model}/done.json"


def frozen_pointer_path(model: str) -> str:
    """For a user's model. JSON: the path of its frozen weights, which models share, or null."""
    return f"{MODELS}/{model}/frozen.json"


def owner_path(model: str) -> str:
    return f"{MODELS}/{model}/owner.json"


def study_path(study: str) -> str:
    return f"{STUDIES}/{study}.json"


def split_path(split_key: str) -> str:
    return f"{SPLITS}/{split_key}.json"


def features_path(features_key: str) -> str:
    return f"{FEATURES}/{features_key}.h5"


def extracted_folder(backbone_identity: str) -> str:
    return f"{EXTRACTED}/{backbone_identity}"
