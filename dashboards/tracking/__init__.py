"""The MLflow mirror of a workspace, and its UI."""
