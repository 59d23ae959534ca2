scrape_configs:
  - job_name: acceld
    static_configs:
      - targets: ["127.0.0.1:9420"]
