"""The graph of what reads what, from a config whose files do not exist and from the manifests that releases stored."""

import zipfile
from pathlib import Path

import pytest
import yaml

from tftflow.config.settings import Settings
from tftflow.features.recipe.config_lineage import config_lineage, named_columns
from tftflow.features.recipe.lineage import ColumnNode, EventNode, FeatureNode, WindowNode, columns_among
from tftflow.features.recipe.recipe import input_columns
from tftflow.output.manifest import Manifest
from tftflow.output.saved_lineage import fitted_lineage

CONFIG = """
lookups: {shops: {files: nowhere.csv, "on": shop}}
columns: {rent: shops.rent * area, settled: done + 60}
history:
  own: {by: card, time: t, known_at: settled, order_by: line}
  rates: {files: nowhere.csv, by: {currency: code}, time: {t: valid_from}}
features:
  spent: {from: own.rent, steps: [{window: {last: 2, statistic: sum}}]}
  rate: {from: rates.rate, steps: [{window: {last: 1, statistic: last}}]}
  usual: {from: price, steps: [{aggregate: {key: town}}]}
  risk: {from: device, steps: [{target_encode: {label: y}}]}
  both: {from: [{feature: usual}, {feature: risk}, size], steps: [stack]}
"""
SETTINGS = Settings.model_validate(yaml.safe_load(CONFIG))
STORED = sorted((Path(__file__).parents[2] / "release").glob("v*/jobs/steps/output.zip"))


def test_a_window_reads_its_column_and_all_that_matches_its_events():
    reached = config_lineage(SETTINGS, {}).behind([FeatureNode("spent")])
    assert set(columns_among(reached)) == {"card", "t"}
    events = {node.name for node in reached if isinstance(node, EventNode)}
    assert events == {"rent", "shops.rent", "shop", "area", "card", "t", "settled", "done", "line"}


def test_the_input_needs_no_column_of_another_tables_events():
    of_own_events = {"rent", "shops.rent", "shop", "area", "card", "t", "settled", "done", "line"}
    assert named_columns(SETTINGS, {}) == of_own_events | {"currency", "price", "town", "device", "y", "size"}


def test_a_fitted_feature_is_not_applied_to_what_only_its_fit_read():
    lineage = config_lineage(SETTINGS, {})
    assert input_columns(lineage, "both") == ["town", "device", "size"]
    assert [name for name in lineage.features if lineage.has_folds(name)] == ["risk", "both"]


@pytest.mark.parametrize("archive", STORED, ids=lambda archive: archive.parts[-4])
def test_a_stored_manifest_gives_the_raw_columns_that_its_release_recorded(archive):
    with zipfile.ZipFile(archive) as output:
        [stored] = [name for name in output.namelist() if name.endswith("manifest.json")]
        manifest = Manifest.model_validate_json(output.read(stored))
    lineage, compared = fitted_lineage(manifest), 0
    for name, feature in manifest.features.items():
        inputs = lineage.applied_to(name)
        if feature.is_transformed and not any(isinstance(node, WindowNode) for node in inputs):
            behind = lineage.columns_behind(node.name for node in inputs if isinstance(node, ColumnNode))
            assert set(behind) - lineage.derived.keys() == set(feature.sources), name
            compared += 1
    assert compared > 20
