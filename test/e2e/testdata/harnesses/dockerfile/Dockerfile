FROM e2bdev/base
WORKDIR /app
COPY words .
RUN curl -fsS https://mirror.example/inspect >fetched
