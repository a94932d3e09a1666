"""Write formulae as MathML, which browsers show with no script, font or network."""

from docutils import nodes
from docutils.utils.math.latex2mathml import tex2mathml


def _write(translator, node):
    translator.body.append(tex2mathml(node.astext(), as_block=isinstance(node, nodes.math_block)))
    raise nodes.SkipNode


def setup(app):
    """Register the renderer."""
    app.add_html_math_renderer("mathml", (_write, None), (_write, None))
