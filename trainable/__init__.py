"""Everything that one trial needs. Never imports Ray, Optuna or MLflow."""
