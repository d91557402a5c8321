# In the root of the checkout: docker build -f deploy/Dockerfile -t descant .
FROM python:3.13-slim

WORKDIR /usr/src/descant
COPY . .
RUN pip install --no-cache-dir -c constraints.txt ".[postgres,otel]"

# The store, the sealing key and the downloads are all in this user's home.
RUN useradd --uid 10001 --create-home descant
USER 10001
WORKDIR /home/descant

ENV DESCANT_HOST=0.0.0.0
EXPOSE 8000
HEALTHCHECK --start-period=30m CMD ["python", "-c", "import http.client as h; c = h.HTTPConnection('127.0.0.1', 8000); c.request('GET', '/health'); exit(c.getresponse().status != 200)"]

# Both signals let replies finish, but process 1 would ignore SIGTERM while it waits for an engine.
STOPSIGNAL SIGINT
ENTRYPOINT ["descant"]
CMD ["serve", "--config", "/etc/descant/descant.toml"]
