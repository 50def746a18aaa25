FROM node:22-bookworm-slim AS build
WORKDIR /src
COPY . .
RUN npm ci --no-audit --no-fund && npm run build

FROM debian:bookworm-slim
RUN useradd --system --uid 7480 --user-group keelmq && install -d -o keelmq -g keelmq -m 700 /data
COPY --from=build /src/dist/keelmq /usr/local/bin/keelmq
USER 7480:7480
# On an address other than loopback, the broker starts only with a token.
ENV KEELMQ_DIR=/data KEELMQ_HOST=0.0.0.0
VOLUME /data
EXPOSE 7480
ENTRYPOINT ["keelmq"]
CMD ["serve"]
