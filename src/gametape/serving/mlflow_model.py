"""The model script that MLflow copies into each registered version.

A stored copy runs against whichever gametape release is imported when it is loaded. It must
therefore import `create_python_model`, and nothing else, from gametape.
"""

import mlflow

from gametape.serving.python_model import create_python_model

mlflow.models.set_model(create_python_model())
