import re
from pathlib import Path
from urllib.parse import urljoin

from edge import dashboard
from tests.usage.conftest import TENANTS, open_site

FOLDER = Path(dashboard.__file__).parent
REFERENCE = re.compile(r'"((?:/dashboard|\.\.?)/[\w./-]+\.\w+)"')


async def test_the_page_uses_every_file_and_each_comes_with_no_key_and_a_strict_policy(redis_url):
    reached = ["/dashboard"]
    async with open_site(redis_url, tenants=TENANTS) as site:
        for path in reached:
            response = await site.client.get(path)
            assert response.status == 200, path
            policy = response.headers["content-security-policy"]
            assert "default-src 'none'" in policy
            assert "unsafe" not in policy
            reached += {urljoin(path, each) for each in REFERENCE.findall(await response.text())} - set(reached)
        assert (await site.client.get("/dashboard/")).status == 200
        for path in ("/dashboard/__init__.py", "/dashboard/..%2fapp.py"):
            assert (await site.client.get(path)).status == 404

    files = [path for path in FOLDER.rglob("*.*") if path.suffix in (".js", ".css", ".svg")]
    assert set(reached[1:]) == {f"/dashboard/{path.relative_to(FOLDER)}" for path in files}
