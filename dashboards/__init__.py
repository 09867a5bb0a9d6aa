"""Views of stored results: tables, statistics, figures, reports and the MLflow mirror."""
