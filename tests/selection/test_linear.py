import itertools

import numpy as np
import pandas as pd
import pytest
from scipy import stats
from scipy.special import comb, softmax
from sklearn.model_selection import cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.utils.estimator_checks import check_estimator

from msss import HingeBasis, InputError, LinearSelector, priors

SEARCHES = ["enumerate", "shotgun"]


def regression(n=40, m=5, noise=1.0, seed=0):
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(n, m)) + 0.5 * rng.normal(size=(n, 1)) + 2
    return X, 3 + X[:, 0] - 0.4 * X[:, 2] + noise * rng.normal(size=n)


@pytest.fixture(scope="module")
def crime(data_dir):
    table = pd.read_csv(data_dir / "reference" / "uscrime.csv")
    return table.drop(columns="y"), table.y


def test_us_crime_under_every_prior(crime, data_dir):
    expected = pd.read_csv(data_dir / "reference" / "uscrime_enumerated.csv", index_col=[0, 1])
    for g_prior in expected.index.levels[0]:
        model, rows = LinearSelector(g_prior).fit(*crime), expected.loc[g_prior]
        ours = model.inclusion_probabilities_
        np.testing.assert_allclose(ours, rows.loc["beta-binomial-1-1"], atol=1e-7)
        uniform = model.model_probabilities_ * comb(15, model.models_.sum(axis=1))
        ours = uniform @ model.models_ / uniform.sum()
        np.testing.assert_allclose(ours, rows.loc["uniform"], atol=1e-7)


def test_us_crime_as_published(crime, data_dir):
    expected = pd.read_csv(data_dir / "reference" / "uscrime_published.csv")
    ours = LinearSelector("zellner-siow", "uniform").fit(*crime).inclusion_probabilities_
    np.testing.assert_allclose(ours, expected.recomputed_zs_exact, atol=1e-7)
    np.testing.assert_allclose(ours, expected.published_bas_zs_laplace, atol=0.007)


@pytest.mark.parametrize("search", SEARCHES)
@pytest.mark.parametrize("name", ["robust", "fontana-sanso", "ric", "bic"])
def test_matches_a_dense_refit_of_every_model(name, search):
    X, y = regression()
    (n, m), prior, new = X.shape, priors.get(name), regression(n=3, seed=1)[0]
    K, k, centred = X - X.mean(axis=0), new - X.mean(axis=0), y - y.mean()
    masks = np.array(list(itertools.product([False, True], repeat=m)))
    scores, means, variances = [], [], []
    for mask in masks:
        inverse = np.linalg.inv(K[:, mask].T @ K[:, mask])
        beta = inverse @ K[:, mask].T @ centred
        rss, p = np.sum((centred - K[:, mask] @ beta) ** 2), mask.sum()
        fit = {"n": n, "q": 1, "p": p, "log_s": np.log(centred @ centred / rss), "m": m}
        scores.append(prior.log_bayes_factor(**fit) + stats.betabinom.logpmf(p, m, 2, 3))
        scores[-1] -= np.log(np.sum(masks.sum(axis=1) == p))
        (u1, u2), gain, f = prior.u_moments(**fit), centred @ centred - rss, k[:, mask] @ beta
        leverage = np.diag(k[:, mask] @ inverse @ k[:, mask].T)
        squares = (rss + gain * u1) * (1 + 1 / n) + (rss * (1 - u1) + gain * (u1 - u2)) * leverage
        means.append(y.mean() + (1 - u1) * f)
        variances.append(squares / (n - 3) + (u2 - u1**2) * f**2)
    weights = softmax(scores)
    mean = weights @ means
    sd = np.sqrt(weights @ (variances + (means - mean) ** 2))

    model = LinearSelector(name, (2, 3), search=search, random_state=0).fit(X, y)
    tolerance = 1e-10 if search == "enumerate" else 1e-7
    np.testing.assert_allclose(model.inclusion_probabilities_, weights @ masks, atol=tolerance)
    np.testing.assert_allclose(model.predict(new, return_std=True), [mean, sd], rtol=tolerance)
    np.testing.assert_allclose(model.intercept_ + new @ model.coef_, mean, rtol=tolerance)
    assert (model.best_model_ == masks[weights.argmax()]).all()
    assert (model.median_model_ == (weights @ masks > 0.5)).all()


def test_pcep_matches_its_definition_with_full_matrices():
    X, y = regression(n=12, m=3)
    n, g0, eye = 12, 144, np.eye(12)
    weight, null = g0 / (g0 + n), np.linalg.inv(n * eye + g0 / n)
    model = LinearSelector("pcep", "uniform").fit(X, y)
    scores, fits = [], []
    for mask in model.models_:
        Z = np.column_stack([np.ones(n), X[:, mask]])
        middle = eye / weight - np.linalg.inv(n * null + weight * Z @ np.linalg.pinv(Z))
        signal = n * Z @ np.linalg.solve(Z.T @ middle @ Z, Z.T)
        whitened = np.linalg.solve(eye + signal, y)
        scores.append(-np.linalg.slogdet(eye + signal)[1] / 2 - n / 2 * np.log(y @ whitened))
        fits.append(signal @ whitened)
    np.testing.assert_allclose(model.model_probabilities_, softmax(scores), rtol=1e-8)
    np.testing.assert_allclose(model.predict(X), softmax(scores) @ fits, rtol=1e-8)


@pytest.mark.parametrize("name", ["robust", "fontana-sanso", "pcep", "bic"])
def test_draws_agree_with_the_moments_and_intervals(name):
    X, y = regression(n=25)
    model = LinearSelector(name).fit(X, y)
    draws = model.sample_posterior(60_000, random_state=0)
    assert ((draws["coef"] != 0) == draws["included"]).all()
    np.testing.assert_allclose(draws["coef"].mean(axis=0), model.coef_, atol=0.005)
    np.testing.assert_allclose(np.cov(draws["coef"].T), model.coef_covariance_, atol=0.002)
    means = draws["intercept"] + X[:6] @ draws["coef"].T
    new = np.random.default_rng(0).normal(means, draws["noise_sd"])
    for values, noise, tolerance in ((new, True, 0.005), (means, False, 0.015)):
        lower, upper = model.predict_interval(X[:6], noise=noise)
        covered = (lower[:, None] < values) & (values < upper[:, None])
        np.testing.assert_allclose(covered.mean(axis=1), 0.95, atol=tolerance)


def test_search_finds_the_best_models_of_enumeration(crime):
    exact = LinearSelector().fit(*crime)
    found = LinearSelector(search="shotgun", random_state=0).fit(*crime)
    assert (found.models_ == exact.models_[:2000]).all()
    np.testing.assert_allclose(
        found.inclusion_probabilities_, exact.inclusion_probabilities_, atol=0.03
    )


@pytest.mark.parametrize("m", [30, 260])
def test_search_finds_columns_that_help_only_together(m):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(1000, m))
    X[:, 2] = X[:, 0] + X[:, 1] + 0.01 * X[:, 2]
    y = 100 * (X[:, 2] - X[:, 0] - X[:, 1]) + rng.normal(size=1000)
    model = LinearSelector(n_models=50, random_state=0).fit(X, y)
    assert np.flatnonzero(model.best_model_).tolist() == [0, 1, 2]


def test_many_blocks_of_rows_give_least_squares():
    X, y = regression(n=40_000, m=3)
    X = X[:, [0, 2]]
    fit = np.linalg.lstsq(X - X.mean(axis=0), y - y.mean())[0]
    np.testing.assert_allclose(LinearSelector("bic").fit(X, y).coef_, fit, rtol=1e-10)


@pytest.mark.parametrize("m", [12, 300])
def test_more_columns_than_rows(m):
    X, y = regression(n=10 if m == 12 else 40, m=m, noise=0.01)
    model = LinearSelector(n_models=300, random_state=0).fit(X, y)
    assert np.flatnonzero(model.median_model_).tolist() == [0, 2]
    assert model.models_.sum(axis=1).max() <= len(y) - 2
    assert np.isfinite(model.predict(X, return_std=True)).all()
    with pytest.raises(InputError, match="fits the noise"):
        LinearSelector("bic").fit(X, y)


@pytest.mark.parametrize("search", SEARCHES)
def test_dependent_and_constant_columns(search):
    X, y = regression(n=200)
    X = np.column_stack([X, 3 - 2 * X[:, 0], np.full(200, 0.1), X[:, 3] + X[:, 4]])
    model = LinearSelector(search=search, random_state=0).fit(X, y)
    np.testing.assert_allclose(model.inclusion_probabilities_[[0, 5, 6]], [0.5, 0.5, 0], atol=0.01)
    assert not model.models_[:, [0, 5]].all(axis=1).any()
    assert not model.models_[:, [3, 4, 7]].all(axis=1).any()
    assert np.isfinite(model.predict(X, return_std=True)).all()


@pytest.mark.parametrize("search", SEARCHES)
@pytest.mark.parametrize("name", [name for name in priors.names() if name != "sric"])
def test_perfect_fit(name, search):
    X, y = regression(n=200, noise=0)
    model = LinearSelector(name, 0.4, search=search, max_iter=20, random_state=0).fit(X, y)
    assert np.flatnonzero(model.best_model_).tolist() == [0, 2]
    np.testing.assert_allclose(model.coef_ / model.shrinkage_, [1, 0, -0.4, 0, 0], atol=1e-8)
    assert np.isfinite(model.predict_interval(X)).all()


@pytest.mark.parametrize("search", SEARCHES)
@pytest.mark.parametrize("value", [0, 0.1])
def test_constant_response(value, search):
    X = regression()[0]
    model = LinearSelector(search=search, random_state=0).fit(X, np.full(len(X), value))
    assert not model.best_model_.any()
    np.testing.assert_allclose(model.predict_interval(X), value, atol=1e-12)


def test_units_and_offsets_do_not_matter():
    X, y = regression(n=5000)
    units = 10.0 ** np.array([-150, 0, 8, 150, 3])
    plain, scaled = LinearSelector().fit(X, y), LinearSelector().fit((X + 1e6) * units, 1e6 + y)
    np.testing.assert_allclose(scaled.coef_ * units, plain.coef_, rtol=1e-6)
    np.testing.assert_allclose(scaled.coef_sd_ * units, plain.coef_sd_, rtol=1e-6)


def test_summary_and_plot_keep_names_as_text(tmp_path):
    from matplotlib.figure import Figure

    X, y = regression(n=300)
    names = ["$\\cost$", "b", "<c>", "d", "e"]
    model = LinearSelector().fit(pd.DataFrame(X, columns=names), y)
    assert "Median model: $\\cost$ + <c>" in model.summary()
    ax = model.plot_inclusion(Figure().subplots())
    ax.figure.savefig(tmp_path / "inclusion.png")
    assert ax.get_yticklabels()[0].get_text() == names[0]
    widths = sorted(bar.get_width() for bar in ax.patches)
    np.testing.assert_allclose(widths, np.sort(model.inclusion_probabilities_))


@pytest.mark.parametrize(
    ("options", "shape", "message"),
    [
        ({"search": "shotgnu"}, (10, 3), "Did you mean 'shotgun'"),
        ({"search": "enumerate"}, (10, 25), "at most 24"),
        ({"n_models": 0}, (10, 3), "n_models"),
        ({"random_state": "a"}, (10, 3), "random_state"),
        ({"g_prior": "sric"}, (10, 3), "'bic'"),
        ({}, (10, 5001), "at most 5,000"),
        ({}, (3, 3), "minimum of 4"),
    ],
)
def test_mistakes_are_named(options, shape, message):
    with pytest.raises(InputError, match=message):
        LinearSelector(**options).fit(*regression(*shape))


@pytest.mark.parametrize(("column", "message"), [(["a"] * 9, "not numeric"), (np.nan, "missing")])
def test_a_bad_column_is_named(column, message):
    with pytest.raises(InputError, match=f"'soil'.*{message}"):
        LinearSelector().fit(pd.DataFrame({"x": range(9), "soil": column}), range(9))


@pytest.mark.parametrize("estimator", [LinearSelector(), HingeBasis(5)])
def test_scikit_learn_conventions(estimator):
    check_estimator(estimator, on_skip=None)


def test_hinges_fit_a_kink_in_a_pipeline():
    rng = np.random.default_rng(0)
    x = rng.uniform(-1, 1, (300, 1))
    pipeline = make_pipeline(
        HingeBasis(30, random_state=0), LinearSelector(max_iter=50, random_state=0)
    )
    assert cross_val_score(pipeline, x, abs(x[:, 0]) + rng.normal(0, 0.02, 300), cv=2).min() > 0.98


def test_hinges_are_named_by_their_formula_and_never_vanish():
    frame = pd.DataFrame({"a": [-1.0, 2.0, 2.0], "b": [1.00001, 1.00002, 1.00002]})
    hinges = HingeBasis(random_state=0).set_output(transform="pandas").fit_transform(frame)
    assert list(hinges) == ["(a + 1)+", "(2 - a)+", "(b - 1.00001)+", "(1.00002 - b)+"]
    assert hinges.iloc[:, :2].to_numpy().tolist() == [[0, 3], [3, 0], [3, 0]]
