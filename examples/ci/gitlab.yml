# For .gitlab-ci.yml of your own project: checks your program on every change.
# Set the CI variable PUDICA_SOURCE to what pip should install, such as git+https://...@TAG.
pudica:
  image: python:3.11-bookworm
  before_script:
    - pip install "$PUDICA_SOURCE"
  script:
    - pudica check --scenario pudica.toml --out pudica-report
  artifacts:
    when: always
    paths: [pudica-report]
    reports:
      junit: pudica-report/junit.xml
