FROM python:3.11-slim AS build
WORKDIR /source
COPY . .
RUN python -m venv /opt/callsheet && /opt/callsheet/bin/pip install --no-cache-dir --constraint constraints.txt .

FROM python:3.11-slim
COPY --from=build /opt/callsheet /opt/callsheet
RUN useradd --uid 10001 --create-home callsheet
USER 10001
WORKDIR /home/callsheet
ENV PATH=/opt/callsheet/bin:$PATH
EXPOSE 8000
ENTRYPOINT ["callsheet"]
CMD ["serve", "--host", "0.0.0.0"]
