"""The settings of the manual, which `make docs` builds."""

import sys
from pathlib import Path

import msss

sys.path.insert(0, str(Path(__file__).parent / "_ext"))

project = html_title = "msss"
release = msss.__version__
copyright = "The msss developers"

extensions = [
    "matplotlib.sphinxext.plot_directive",
    "myst_parser",
    "sphinx.ext.autodoc",
    "sphinx.ext.napoleon",
    "sphinx_copybutton",
    "sphinx_gallery.gen_gallery",
    "mathml",
    "reference",
]
exclude_patterns = ["_build"]
default_role = "py:obj"
myst_enable_extensions = ["deflist", "dollarmath"]
myst_heading_anchors = 3

autodoc_typehints = "none"
autodoc_member_order = "bysource"
autodoc_default_options = {"members": True, "inherited-members": True}
napoleon_google_docstring = False
napoleon_custom_sections = [("Attributes", "params_style")]
strip_signature_backslash = True  # so that a name keeps its final underscore
napoleon_use_param = False
napoleon_use_rtype = False

plot_formats = [("png", 150)]
plot_html_show_formats = plot_html_show_source_link = False

sphinx_gallery_conf = {
    "examples_dirs": "../examples",
    "gallery_dirs": "gallery",
    "within_subsection_order": "FileNameSortKey",
    "thumbnail_size": (560, 320),
    "download_all_examples": False,
    "write_computation_times": False,
    "min_reported_time": float("inf"),
    "show_signature": False,
    "remove_config_comments": True,
    "ignore_repr_types": r"matplotlib\.",
}

html_theme = "furo"
html_static_path = ["_static"]
html_css_files = ["manual.css"]
html_math_renderer = "mathml"
html_copy_source = False
