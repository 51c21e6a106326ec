# One image for the scheduler, the workers and the client. From the root of the checkout:
#
#   docker build -f deploy/Dockerfile -t retinatex:local .
#   docker run --rm retinatex:local retinatex demo
FROM python:3.11-slim

COPY . /tmp/checkout
RUN pip install --no-cache-dir "/tmp/checkout[s3,cluster]" \
    && rm -r /tmp/checkout \
    && useradd --create-home --uid 1000 retinatex

# A numeric ID, so that Kubernetes can verify that the user is not root.
USER 1000
WORKDIR /home/retinatex
CMD ["retinatex", "--help"]
