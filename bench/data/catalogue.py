"""Every file that a benchmark reads: its shape, where it comes from, and its recipe if it has one."""

from collections.abc import Callable
from typing import NamedTuple

from bench.data import recipes

Shapes = dict[str, tuple[int, ...]]
_CLASSIC = "linked from https://github.com/jindongwang/transferlearning/blob/master/data/dataset.md"


class DataSet(NamedTuple):
    origin: str
    shapes: Shapes  # by file: of `X`, or of the whole table or array
    recipe: Callable[[], recipes.Files] | None = None


def _files(pattern: str, columns: int, **rows: int) -> Shapes:
    return {pattern.format(domain): (count, columns) for domain, count in rows.items()}


def _tables(name: str, encoded: int, raw: int, **rows: int) -> Shapes:
    return _files(name + "_{}.npz", encoded, **rows) | _files(name + "_{}.csv", raw, **rows)


CATALOGUE = {
    "usps": DataSet("OpenML 41082 (Hull 1994)", {"usps_9298.npz": (9_298, 256)}, recipes.usps),
    "mnist": DataSet("OpenML 554 (LeCun et al. 1998), at 16 × 16", {"mnist_70000.npz": (70_000, 256)}, recipes.mnist),
    "surf": DataSet(
        "SURF counts of Office and Caltech (Saenko et al. 2010; Griffin et al. 2007; Gong et al. 2012)",
        _files("surf_{}.npz", 800, amazon=958, caltech=1_123, dslr=157, webcam=295),
        recipes.surf,
    ),
    "dsads": DataSet(
        "UCI's Daily and Sports Activities (Altun, Barshan and Tuncel 2010), people 1 to 4 and 5 to 8",
        dict.fromkeys(["dsads_1to4.npz", "dsads_5to8.npz"], (570_000, 45)),
        recipes.dsads,
    ),
    "gas": DataSet(
        "UCI's Gas Sensor Array Drift (Vergara et al. 2012), by batch",
        _files("gas_{}.npz", 128, **{"1": 445, "2": 1_244, "3": 1_586, "4": 161})
        | _files("gas_{}.npz", 128, **{"5": 197, "6": 2_300, "8": 294, "9": 470}),
        recipes.gas,
    ),
    "covtype": DataSet(
        "UCI's Covertype (Blackard and Dean 1999), by wilderness area",
        _files("covtype_{}.npz", 50, rawah=3_000, neota=499, comanche=3_000),
        recipes.covtype,
    ),
    "heart": DataSet(
        "UCI's Heart Disease (Janosi, Steinbrunn, Pfisterer and Detrano 1989), by hospital",
        _tables("heart", 25, 14, cleveland=303, hungarian=294, switzerland=123, va=200),
        recipes.heart,
    ),
    "adult": DataSet(
        "UCI's Adult (Becker and Kohavi 1996), by region of birth",
        _tables("adult", 62, 13, us=4_000, latam=1_401, asia=671),
        recipes.adult,
    ),
    "nslkdd": DataSet(
        "NSL-KDD (Tavallaee et al. 2009), with the attacks in four kinds",
        _tables("nslkdd", 116, 42, train=6_000, test=6_000),
        recipes.nslkdd,
    ),
    "readmit": DataSet(
        "UCI's Diabetes 130-US Hospitals (Strack et al. 2014), by way of admission",
        _files("readmit_{}.npz", 86, emergency=3_000, referral=3_000, transfer=3_000)
        | _files("large/readmit_{}.npz", 86, emergency=51_001, referral=26_626),
        recipes.readmit,
    ),
    "wine": DataSet(
        "UCI's Wine Quality (Cortez et al. 2009)",
        _files("formats/winequality-{}.csv", 12, red=1_599, white=4_898),
        recipes.wine,
    ),
    "digits": DataSet(
        f"Long et al.'s 2013 samples of USPS and MNIST, {_CLASSIC}",
        _files("{}.npz", 256, usps_1800=1_800, mnist_2000=2_000),
    ),
    "coil": DataSet(
        f"COIL20 (Nene, Nayar and Murase 1996) in Long et al.'s halves, {_CLASSIC}",
        dict.fromkeys(["coil_1.npz", "coil_2.npz"], (720, 1_024)),
    ),
    "pie": DataSet(
        f"five poses of CMU PIE (Sim, Baker and Bsat 2003), {_CLASSIC}",
        _files("pie_{}.npz", 1_024, **{"05": 3_332, "07": 1_629, "09": 1_632, "27": 3_329, "29": 1_632}),
    ),
    "decaf6": DataSet(
        f"DeCAF6 features of Office (Donahue et al. 2014), {_CLASSIC}",
        _files("decaf6_{}.npz", 4_096, dslr=157, webcam=295),
    ),
    "news": DataSet(
        "20 Newsgroups (Lang 1995), comp against rec, as Long et al. (2014) prepared it; X is SciPy sparse",
        _files("news_{}_X.npz", 25_804, source=3_913, target=3_925)
        | {"news_source_y.npy": (3_913,), "news_target_y.npy": (3_925,)},
    ),
    "reuters": DataSet(
        "Reuters-21578, organisations against people (Dai et al. 2007): sparse Xs, Ys, Xt and Yt, a sample a column",
        {"formats/reuters_org_vs_people.mat": (4_771, 1_237)},
    ),
    "lenet": DataSet(
        "the last hidden layer of a LeNet trained on MNIST, for MNIST and for MNIST-M (Ganin and Lempitsky 2015)",
        _files("lenet_{}.npz", 256, mnist=50_000, mnistm=18_002),
    ),
    "pacs": DataSet(
        "PACS (Li et al. 2017), embedded by DINOv2-small at 112 × 112",
        _files("pacs_{}.npz", 384, photo=800, art=800, cartoon=800, sketch=800),
    ),
    "banking77": DataSet(
        "Banking77 (Casanueva et al. 2020) and its Arabic forms (Jarrar et al. 2023), embedded by multilingual MiniLM",
        _files("banking77_{}.npz", 384, en=2_500, msa=1_500, palestinian=1_500, moroccan=1_500),
    ),
    "xsid": DataSet(
        "xSID (van der Goot et al. 2021; Aepli et al. 2023), embedded by multilingual MiniLM",
        _files("xsid_{}.npz", 384, en=400, de=400, it=400, tr=400, ar=400, kk=400, gsw=400),
    ),
    "hint3": DataSet(
        "HINT3's three chatbots (Arora et al. 2020), written phrases and live queries, embedded by MiniLM",
        _files("hint3_curekart_{}.npz", 384, authored=599, live=991)
        | _files("hint3_sofmattress_{}.npz", 384, authored=328, live=397)
        | _files("powerplay_{}.npz", 384, authored=471, live=983),
    ),
    "fdumtl": DataSet(
        "FDU-MTL's reviews (Liu, Qiu and Huang 2017; Blitzer et al. 2007; Pang and Lee 2005), embedded by MiniLM",
        _files("fdumtl_{}.npz", 384, books=1_000, electronics=1_000, apparel=1_000, mr=1_000),
    ),
    "sib200": DataSet(
        "SIB-200 (Adelani et al. 2024), embedded by multilingual MiniLM",
        _files("sib200_{}.npz", 384, eng=502, zho=502, swh=502, tam=502, tgl=502),
    ),
    "tweets": DataSet(
        "the sentiment of tweets (Barbieri et al. 2022), embedded by multilingual MiniLM",
        _files("tweets_{}.npz", 384, english=1_000, spanish=1_000, arabic=1_000),
    ),
    "papers": DataSet(
        "words in the titles of three citation databases (Tang et al. 2008; Shen et al. 2020)",
        _files("papers_{}.npz", 7_159, acm=2_955, citation=2_180, dblp=1_896),
    ),
    "pancreas": DataSet(
        "scClassify_example, in Bioconductor's scClassify (Xin et al. 2016; Wang et al. 2016; Lin et al. 2020); "
        "save the genes as `columns` and the types as `names`",
        _files("pancreas_{}.npz", 219, xin=674, wang=501),
    ),
    "celllines": DataSet(
        "principal components of Jurkat and 293T cells (Zheng et al. 2017), from Korsunsky et al. 2019",
        _files("celllines_{}.npz", 20, half=846, jurkat=824, t293=700),
    ),
    "pbmc": DataSet(
        "blood cells in three chemistries of 10x Genomics, with the clusters of Kang et al. 2021",
        _files("pbmc_{}.npz", 1_767, **{"3pv1": 290, "3pv2": 480, "5p": 430}),
    ),
    "depth": DataSet(
        "scanpy's 700 blood cells (Zheng et al. 2017), split at the median count",
        _files("depth_{}.npz", 765, deep=350, shallow=350),
    ),
    "crc": DataSet(
        "gut microbiomes (Zeller et al. 2014; Yu et al. 2015; Feng et al. 2015), as Ma et al. (2022) prepared them",
        _files("crc_{}.npz", 484, zeller=157, yu=128, feng=107),
    ),
    "crops": DataSet(
        "satellite time series of fields (Picoli et al. 2018), by crop year",
        _files("crops_{}.npz", 138, y2014=459, y2015=758),
    ),
    "hipc": DataSet(
        "HIPC's flow cytometry (Finak et al. 2016) by laboratory, as Freulon et al. (2023) prepared it",
        _files("hipc_{}.npz", 7, yale=3_000, stanford=3_000, miami=3_000, ucla=3_000, nhlbi=3_000)
        | _files("large/hipc_{}.npz", 7, stanford=95_873, yale=171_435),
    ),
    "myo": DataSet(
        "gestures from the Myo armband (Côté-Allard et al. 2019), as four features of each channel in a window",
        _files("myo_{}.npz", 32, m0=1_596, m3=1_596, m7=1_596, f0=1_596, f1=1_596)
        | _files("large/myo_{}.npz", 32, pretraining=50_079, evaluation=143_654),
    ),
    "rain": DataSet(
        "the Australian Bureau of Meteorology's daily weather, as Williams collected it; one-hot, by region",
        _files("rain_{}.npz", 66, south=3_000, east=3_000, tropics=3_000, desert=3_000)
        | _files("large/rain_{}.npz", 66, south=67_054, east=59_815),
    ),
    "watch": DataSet(
        "shoulder exercises from a smartwatch (Burns et al. 2018), as statistics of windows, by people and arm",
        _files("watch_{}.npz", 63, aside0=595, aside1=518, bside0=639, bside1=617),
    ),
    "bangla": DataSet(
        "Bengali digits (Alam et al. 2018) at 16 × 16, by collection",
        _files("large/bangla_{}.npz", 256, a=19_702, c=24_298),
    ),
    "dialog": DataSet(
        "dialogue acts of phone calls (Jurafsky et al. 1997) and meetings (Shriberg et al. 2004), as reduced TF-IDF",
        _files("large/dialog_{}.npz", 63, phone=100_000, meetings=70_054),
    ),
    "dubai": DataSet(
        "land cover of Dubai (Humans in the Loop and MBRSC 2020), as statistics of windows, by satellite tile",
        _files("large/dubai_{}.npz", 27, t123=84_571, t456=87_552, t78=54_480),
    ),
    "ecg": DataSet(
        "heartbeats (Moody and Mark 2001), in two groups of patients",
        _files("large/ecg_{}.npz", 52, ds1=50_969, ds2=49_661),
    ),
    "kdd99": DataSet(
        "network connections of the KDD Cup 1999 (Stolfo et al. 1999)",
        _files("large/kdd99_{}.npz", 72, train=137_286, test=69_455),
    ),
    "zhreviews": DataSet(
        "Chinese reviews of SophonPlus's ChineseNlpCorpus, as reduced TF-IDF, by kind of product",
        _files("large/zhreviews_{}.npz", 160, goods=39_897, other=22_740),
    ),
}
