from typing import Any

from airflow.api_fastapi.auth.managers.simple.simple_auth_manager import SimpleAuthManager


class AuthManager(SimpleAuthManager):
    """Airflow's simple one has no rights by DAG. Here the outsider may see any but the fleet's audit."""

    def is_authorized_dag(self, **request: Any) -> bool:
        details = request.get("details")
        is_denied = request["user"].username == "outsider" and details and details.id == "fleet_audit"
        return not is_denied and super().is_authorized_dag(**request)
