from pathlib import Path

from setuptools import find_packages, setup

ROOT = Path(__file__).parent


def requirements(name: str) -> list[str]:
    lines = (ROOT / 'requirements' / f'{name}.txt').read_text().splitlines()
    return [line for line in lines if line and not line.startswith('#')]


setup(
    package_dir={'': 'projects', 'pdnet.configs': 'configs'},
    packages=[*find_packages('projects'), 'pdnet.configs', 'pdnet.configs._base_'],
    package_data={'pdnet.sources': ['data/*']},
    install_requires=requirements('runtime'),
    extras_require={name: requirements(name) for name in ('spconv', 'tests', 'view')},
)
