"""The run behind an Airflow task. Nothing here imports Airflow: `rebatch.airflow` does.

`rules.py` decides, and `runs.py` calls the deployment.
"""
