from argda_scale.report.digest import sum_by as sum_by
