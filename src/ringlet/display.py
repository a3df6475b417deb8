"""Lets results show themselves in a terminal or a notebook, as the command line shows them."""


class Displayed:
    """`ringlet.report.views` has a view for each class that derives from this."""

    __slots__ = ()

    def _repr_html_(self) -> str:
        from ringlet.report.views import as_html

        return as_html(self)


class Report(Displayed):
    """A data class with this base needs `repr=False`, or it gets a dump of its fields."""

    __slots__ = ()

    def __str__(self) -> str:
        from ringlet.report.views import as_text

        return as_text(self)

    __repr__ = __str__
