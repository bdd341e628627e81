"""Searches for the best support vector classifier of handwritten digits, with one task for each candidate.

towline run examples/parameter_search.py:search -p folds=5
"""

from sklearn.datasets import load_digits
from sklearn.model_selection import ParameterGrid, cross_val_score, train_test_split
from sklearn.svm import SVC

import towline


@towline.task
def load_data():
    """The arrays go through the store, and each worker fetches them once."""
    images, labels = load_digits(return_X_y=True)
    x_train, x_test, y_train, y_test = train_test_split(images, labels, stratify=labels, random_state=0)
    return {"train": (x_train, y_train), "test": (x_test, y_test)}


@towline.task(retries=1, timeout="10m")
def cross_validate(parameters, train, folds):
    score = cross_val_score(SVC(**parameters), *train, cv=folds).mean()
    print(f"{parameters}: {score:.3f}")
    return float(score)


@towline.task
def refit_best(candidates, scores, train, test):
    best = candidates[scores.index(max(scores))]
    model = SVC(**best).fit(*train)
    return {"best": best, "accuracy": round(model.score(*test), 2)}


@towline.workflow
def search(folds: int = 3):
    candidates = list(ParameterGrid({"C": [0.1, 10.0], "gamma": [0.00001, 0.001, 0.1]}))
    data = load_data()
    scores = cross_validate.map(candidates, data["train"], folds)
    return refit_best(candidates, scores, data["train"], data["test"])


if __name__ == "__main__":
    print(search.run())  # on the cluster: search.submit().result()
