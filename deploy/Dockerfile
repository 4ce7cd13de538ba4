# From the repository's root: docker build --file deploy/Dockerfile --tag kedge:0.1.0 .
FROM python:3.13-slim AS build
COPY . /source
RUN python -m venv /opt/kedge \
    && /opt/kedge/bin/pip install --no-cache-dir --constraint /source/constraints.txt "/source[aws,azure,gcp,postgres]"

FROM python:3.13-slim
RUN useradd --uid 10001 --create-home kedge \
    && install --directory --owner kedge --mode 700 /var/lib/kedge
COPY --from=build /opt/kedge /opt/kedge
ENV PATH=/opt/kedge/bin:$PATH \
    KEDGE_CONFIG=/etc/kedge/kedge.toml \
    KEDGE_HOST=0.0.0.0
USER 10001:10001
EXPOSE 8484
ENTRYPOINT ["kedge"]
CMD ["edge"]
