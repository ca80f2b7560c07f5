from argda_scale.evaluation.metrics import Scorer as Scorer
