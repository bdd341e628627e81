"""scikit-learn's grid search, unchanged, with each fit on a worker.

python examples/grid_search.py [--cluster]
"""

import sys

import joblib
from sklearn.datasets import load_digits
from sklearn.model_selection import GridSearchCV
from sklearn.svm import SVC

import towline
import towline.joblib

if __name__ == "__main__":
    images, labels = load_digits(return_X_y=True)
    search = GridSearchCV(SVC(), {"C": [0.1, 10.0], "gamma": [0.0001, 0.001]}, cv=3)
    executor = towline.WorkerPoolExecutor(max_workers=2, local="--cluster" not in sys.argv)
    with executor, joblib.parallel_config(backend="towline"):
        search.fit(images, labels)
    print(search.best_params_, round(search.best_score_, 2))
