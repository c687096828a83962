from airflow.sdk import Asset, BaseHook

from icebrew import Project, UsageError


class IcebrewHook(BaseHook):
    """Opens the project whose folder is the connection's host, or else `project`."""

    conn_name_attr = "icebrew_conn_id"
    default_conn_name = "icebrew_default"
    conn_type = "icebrew"
    hook_name = "icebrew"

    def __init__(self, icebrew_conn_id: str = default_conn_name, project: str | None = None) -> None:
        super().__init__()
        self.icebrew_conn_id, self.project = icebrew_conn_id, project

    def folder(self) -> str:
        folder = self.project or self.get_connection(self.icebrew_conn_id).host
        if not folder:
            raise UsageError(f"the connection `{self.icebrew_conn_id}` needs the project's folder as its host")
        return str(folder)

    def get_conn(self) -> Project:
        return Project(self.folder())

    def test_connection(self) -> tuple[bool, str]:
        try:
            return True, f"{len(self.get_conn().status().tables)} tables"
        except Exception as error:
            return False, str(error)


def table_asset(table: str) -> Asset:
    """The asset of a table such as `features.user_stats_v1`."""
    return Asset(name=table, uri=f"icebrew://{table.replace('.', '/')}", group="icebrew")
