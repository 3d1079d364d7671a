# Image for Kubernetes schedulers, workers and scheduled runs: docker build -t dermascale .
FROM python:3.11-slim

ARG EXTRAS=kubernetes
COPY . /tmp/dermascale
RUN pip install --no-cache-dir --constraint /tmp/dermascale/constraints.txt "/tmp/dermascale[$EXTRAS]" \
    && rm -r /tmp/dermascale \
    && useradd --create-home --uid 1000 dermascale

USER 1000
WORKDIR /home/dermascale
# There is no ENTRYPOINT, because the Dask operator passes each pod's whole command as arguments.
CMD ["dermascale", "--help"]
