"""Files as their authors saved them, each adapted by one command."""

import pytest

MAT = "formats/reuters_org_vs_people.mat"
NEWS = "--labels {0}/news_source_y.npy --target-labels {0}/news_target_y.npy"
USPS = "--features train/data --target-features test/data"


@pytest.mark.parametrize(
    ("source", "target", "flags", "shape", "floor"),
    [
        (
            "formats/winequality-red.csv",
            "formats/winequality-white.csv",
            "--labels quality --standardize joint",
            (1599, 4898, 11),
            0.4,
        ),
        ("formats/webcam_SURF_L10.mat", "formats/dslr_SURF_L10.mat", "", (295, 157, 800), 0.7),
        (MAT, MAT, "--samples-in-columns", (1237, 1208, 4771), 0.7),
        ("formats/coil_v73.mat", "formats/coil_v73.mat", "--samples-in-columns", (720, 720, 1024), 0.8),
        ("formats/usps.h5", "formats/usps.h5", USPS, (7291, 2007, 256), 0.9),
        ("news_source_X.npz", "news_target_X.npz", NEWS, (3913, 3925, 25804), 0.85),
    ],
)
def test_real_files(argda, data_dir, source, target, flags, shape, floor):
    files = f"{data_dir / source} {data_dir / target} {flags.format(data_dir)}"
    run = argda(f"adapt {files} -o out --outputs labels --max-iter 1 --json").record
    assert (run["n_source"], run["n_target"], run["n_features"]) == shape
    assert run["scored_rows"] == run["n_target"]
    assert run["accuracy"] > floor
