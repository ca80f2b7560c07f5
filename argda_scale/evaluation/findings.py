from argda_scale.evaluation.audit import agreements as agreements
