from django.contrib import admin
from django.contrib.auth import views as auth
from django.contrib.auth.decorators import login_not_required
from django.http import HttpRequest, JsonResponse
from django.urls import include, path
from drf_spectacular.views import SpectacularAPIView
from rest_framework.routers import SimpleRouter

from cluster.web.api import PartitionViewSet
from fairshare.web.pages import shares
from people.web.tokens import CallerView, TokenView
from scheduling.models import LastCycle
from scheduling.web import lab, pages, reports
from scheduling.web.classes import HostClassesView, host_classes
from scheduling.web.jobs_api import JobViewSet
from scheduling.web.nodes_api import NodeViewSet
from scheduling.web.partitions import partitions
from scheduling.web.policy_api import PolicyView
from scheduling.web.shares_api import AssociationViewSet, DraftViewSet, EditViewSet

admin.site.site_header = admin.site.site_title = "Sharewood admin"
admin.site.index_title = "Settings and records"

api = SimpleRouter()
api.register("nodes", NodeViewSet)
api.register("partitions", PartitionViewSet)
api.register("associations", AssociationViewSet)
api.register("drafts", DraftViewSet)
api.register("share-edits", EditViewSet)
api.register("jobs", JobViewSet)
api.register("experiments", lab.ExperimentViewSet)
api.register("reports", reports.ReportViewSet, "report")


@login_not_required
def health(request: HttpRequest) -> JsonResponse:
    last_cycle = LastCycle.objects.values_list("at", flat=True).first()
    return JsonResponse({"status": "ok", "last_cycle": last_cycle})


urlpatterns = [
    path("", pages.overview, name="overview"),
    path("queue/", pages.queue, name="queue"),
    path("jobs/<int:job_id>/", pages.job, name="job"),
    path("submit/", pages.submit, name="submit"),
    path("placements/", pages.placements, name="placements"),
    path("partitions/", partitions, name="partitions"),
    path("shares/", shares, name="shares"),
    path("host-classes/", host_classes, name="host_classes"),
    path("lab/", lab.experiments, name="lab"),
    path("lab/<int:key>/", lab.experiment, name="experiment"),
    path("reports/", reports.reports, name="reports"),
    path("login/", auth.LoginView.as_view(template_name="login.html"), name="login"),
    path("logout/", auth.LogoutView.as_view(), name="logout"),
    path("healthz", health),
    path("admin/", admin.site.urls),
    path("api/v1/schema/", SpectacularAPIView.as_view()),
    path("api/v1/policy/", PolicyView.as_view()),
    path("api/v1/host-classes/", HostClassesView.as_view()),
    path("api/v1/tokens/", TokenView.as_view()),
    path("api/v1/me/", CallerView.as_view()),
    path("api/v1/", include(api.urls)),
]
