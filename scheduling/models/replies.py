"""The replies that are kept so that a browser's repeated request is not carried out twice."""

from django.db import models


class KeptReply(models.Model):
    """The reply to a request, which is empty for as long as that is under way."""

    digest = models.CharField(max_length=64, unique=True, help_text="Of the request.")
    sealed = models.TextField(blank=True, help_text="Only the same request can decrypt it.")
    at = models.DateTimeField(db_index=True)

    class Meta:
        verbose_name_plural = "kept replies"

    def __str__(self) -> str:
        return self.digest
