from pathlib import Path

from setuptools import find_namespace_packages, setup

ROOT = Path(__file__).parent


def requirements(name: str) -> list[str]:
    lines = (ROOT / 'requirements' / f'{name}.txt').read_text().splitlines()
    return [line for line in lines if line and not line.startswith('#')]


code = find_namespace_packages('projects', include=['pdnet', 'pdnet.*'])
configs = [f'pdnet.configs.{folder}' for folder in find_namespace_packages('configs')]

setup(
    package_dir={'': 'projects', 'pdnet.configs': 'configs', 'mmcv': 'projects/mmcv_overlay'},
    packages=[*code, 'pdnet.configs', *configs],
    py_modules=['mmcv._ext'],
    package_data={'': ['*.csv', '*.md', '*.pth', '*.txt']},
    install_requires=requirements('runtime'),
    extras_require={name: requirements(name) for name in ('spconv', 'tests')},
)
